package provider

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/int64default"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/mapdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/setdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

type tenantResource struct{ managed }

type tenantModel struct {
	api.TenantFields
	ID   types.String `tfsdk:"id"`
	Name types.String `tfsdk:"name"`
}

func tenantState(name types.String, tenant api.Tenant) tenantModel {
	return tenantModel{tenant.TenantFields, types.StringValue(strconv.FormatInt(tenant.ID, 10)), sameName(name, tenant.Name)}
}

func (*tenantResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A tenant. It cannot be destroyed while it has GPUs or reservations.",
		Attributes: map[string]schema.Attribute{
			"id":          stableID,
			"name":        schema.StringAttribute{Required: true, PlanModifiers: replaces},
			"description": schema.StringAttribute{Optional: true, Computed: true, Default: stringdefault.StaticString("")},
			"labels": schema.MapAttribute{
				Optional: true, Computed: true, ElementType: types.StringType,
				Default: mapdefault.StaticValue(types.MapValueMust(types.StringType, nil)),
			},
			"pkey_policy": schema.StringAttribute{
				Optional: true, Description: "Left out, it follows the site.",
				Validators: []validator.String{stringvalidator.OneOf("spanning", "always")},
			},
			"gpu_limit": schema.Int64Attribute{Optional: true},
			"services": schema.SetAttribute{
				Optional: true, Computed: true, ElementType: types.StringType,
				Default:     setdefault.StaticValue(types.SetValueMust(types.StringType, nil)),
				Description: "The site's services that its ports join, such as storage.",
			},
			"qos": schema.SingleNestedAttribute{Optional: true, Attributes: map[string]schema.Attribute{
				"mtu_kib":       schema.Int64Attribute{Optional: true},
				"rate_gbps":     schema.Float64Attribute{Optional: true},
				"service_level": schema.Int64Attribute{Optional: true},
			}},
			"sharp": schema.BoolAttribute{Optional: true},
			"repair": schema.StringAttribute{
				Optional: true, Computed: true, Default: stringdefault.StaticString("manual"),
				Validators:  []validator.String{stringvalidator.OneOf("manual", "auto")},
				Description: "With auto, a spare joins at once in place of a failed tray.",
			},
			"repair_grace_s": schema.Int64Attribute{Optional: true, Computed: true, Default: int64default.StaticInt64(900)},
		},
	}
}

func (r *tenantResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var plan tenantModel
	if failed(&resp.Diagnostics, req.Plan.Get(ctx, &plan)) {
		return
	}
	name := plan.Name.ValueString()
	body := struct {
		api.TenantFields
		Name string `json:"name"`
	}{plan.TenantFields, name}
	var tenant api.Tenant
	err := r.client.Do(ctx, api.Request{Method: http.MethodPost, Path: "/tenants", Body: body}, &tenant)
	// An attempt whose answer was lost has made the tenant that is now in the way.
	if problem := (*api.Problem)(nil); errors.As(err, &problem) && problem.Code == "tenant_exists" && problem.Repeated {
		err = r.client.Get(ctx, api.Path("tenants", name), nil, &tenant)
	}
	if !refused(&resp.Diagnostics, "create the tenant "+name, err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, tenantState(plan.Name, tenant))...)
	}
}

func (r *tenantResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var name types.String
	if failed(&resp.Diagnostics, req.State.GetAttribute(ctx, path.Root("name"), &name)) {
		return
	}
	var tenant api.Tenant
	err := r.client.Get(ctx, api.Path("tenants", name.ValueString()), nil, &tenant)
	if api.Is(err, "not_found") {
		resp.State.RemoveResource(ctx)
	} else if !refused(&resp.Diagnostics, "read the tenant", err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, tenantState(name, tenant))...)
	}
}

func (r *tenantResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var plan tenantModel
	if failed(&resp.Diagnostics, req.Plan.Get(ctx, &plan)) {
		return
	}
	var tenant api.Tenant
	request := api.Request{Method: http.MethodPatch, Path: api.Path("tenants", plan.Name.ValueString()), Body: plan.TenantFields}
	if !refused(&resp.Diagnostics, "change the tenant", r.client.Do(ctx, request, &tenant)) {
		resp.Diagnostics.Append(resp.State.Set(ctx, tenantState(plan.Name, tenant))...)
	}
}

func (r *tenantResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state tenantModel
	if failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		return
	}
	err := r.client.Change(ctx, api.Request{Method: http.MethodDelete, Path: api.Path("tenants", state.Name.ValueString())})
	if !api.Is(err, "not_found") {
		refused(&resp.Diagnostics, "delete the tenant", err)
	}
}
